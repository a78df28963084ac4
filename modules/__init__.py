"""The app process. It never imports a model library."""
