"""importing."""

import argparse

from modules.services import Services


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    pass


def execute(arguments: argparse.Namespace, services: Services) -> None:
    pass
