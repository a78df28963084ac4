"""Measure an OpenAI server under load."""

import argparse

from modules.cli import bench_serving
from modules.services import Services


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--serving", metavar="URL", help="The address of any OpenAI server.")
    parser.add_argument("--json", action="store_true", help="Print JSON.")
    bench_serving.add_arguments(parser)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    bench_serving.execute(arguments)
