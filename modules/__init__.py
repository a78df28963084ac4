"""The app process. It never imports a model library."""

VERSION = "1.0.0"
