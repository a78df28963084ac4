"""The app process. It never imports a model library."""

VERSION = "0.1.0"
