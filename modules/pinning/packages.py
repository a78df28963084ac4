"""Finds or installs an environment with a lock's packages.

A lock chooses versions. Which packages may be installed, and from where, is up to the loader.
"""

import re
from dataclasses import replace
from typing import Any

from modules.environments.environment import Environment
from modules.environments.recipe import Recipe, package_of
from modules.environments.shelf import Shelf
from modules.progress import Report
from modules.receipts.making import differences

Loader = dict[str, Any]  # a lock's section of that name

_SEEDED = ("pip", "setuptools")  # by venv, in whatever version came with this Python


def describe_packages(shelf: Shelf, environment: Environment) -> Loader:
    """`with_torch` has what torch itself brought, such as its GPU libraries."""
    record, pinned = environment.record, _pinned(shelf)
    assert record
    versions = {_plain(name): version for name, version in environment.versions().items()}
    versions = {k: v for k, v in versions.items() if k in pinned or k not in _SEEDED}
    lent = (
        Environment(environment.folder.with_name(record.torch)).versions() if record.torch else {}
    )
    brought = {
        name: versions[name] for name in map(_plain, lent) if name in versions.keys() - pinned
    }
    packages = {name: version for name, version in versions.items() if name not in brought}
    about = {"build": record.build, "packages": packages}
    return about | ({"with_torch": brought} if brought else {})


def package_differences(locked: Loader, shelf: Shelf, environment: Environment) -> list[str]:
    def flat(loader: Loader) -> dict[str, Any]:
        packages = loader["packages"] | loader.get("with_torch", {})
        return {"loader": {"build": loader["build"], "packages": packages}}

    before, after = flat(locked), flat(describe_packages(shelf, environment))
    for name in _SEEDED:  # it counts only where the loader pinned it, then and now
        if not all(name in each["loader"]["packages"] for each in (before, after)):
            for each in (before, after):
                each["loader"]["packages"].pop(name, None)
    return [f"{each}." for each in differences(before, after)]


def installed_with(locked: Loader, shelf: Shelf) -> Environment | None:
    candidates = filter(None, (shelf.current, *shelf.installed))
    return next((e for e in candidates if not package_differences(locked, shelf, e)), None)


def obstacles(locked: Loader, shelf: Shelf) -> list[str]:
    """Why no such environment may be installed here."""
    name, packages, problems = shelf.spec.id, locked["packages"], []
    if not shelf.recipes:
        here = package_differences(locked, shelf, shelf.current) if shelf.current else []
        return [*here, f"Loadstone cannot install {name} here. {shelf.obstacle}"]
    if not (recipe := _own_recipe(locked, shelf)):
        builds = ", ".join(each.build.name for each in shelf.recipes)
        problems.append(
            f"It needs the {locked['build']} build of {name}. This machine has: {builds}."
        )
    if foreign := sorted(packages.keys() - _pinned(shelf) - {*_SEEDED}):
        problems.append(f"It wants packages that {name} does not use: {', '.join(foreign)}.")
    build = recipe and recipe.build
    needed = {"torch"} if build and build.torch else set()
    needed |= {build.compile.package} if build and build.compile else set()
    if lacking := sorted(needed - packages.keys()):
        problems.append(f"It gives no version for {', '.join(lacking)}.")
    return problems


def install(locked: Loader, shelf: Shelf, report: Report) -> Environment:
    """Only where there are no `obstacles`."""
    recipe, packages = _own_recipe(locked, shelf), locked["packages"]
    assert recipe
    # The build chooses torch's flavour, which is the part after the +.
    versions = {k: v.partition("+")[0] if k == "torch" else v for k, v in packages.items()}
    pins = tuple(f"{k}=={v}" for k, v in versions.items() if k in _pinned(shelf))
    if not recipe.environment.record and _amounts_to(recipe, pins):
        return shelf.install_beside(recipe, report)
    extra = recipe.extra if recipe.extra and packages.keys() & recipe.extra.packages else None
    return shelf.install_beside(replace(recipe, pins=pins, extra=extra, insists=True), report)


def _own_recipe(locked: Loader, shelf: Shelf) -> Recipe | None:
    return next((each for each in shelf.recipes if each.build.name == locked["build"]), None)


def _amounts_to(recipe: Recipe, pins: tuple[str, ...]) -> bool:
    """If so, the loader's usual environment serves the lock too, and no second one is needed."""
    from packaging.requirements import Requirement  # slow to import

    own = (
        each for each in map(Requirement, recipe.pins) if not each.marker or each.marker.evaluate()
    )
    return {f"{_plain(each.name)}{each.specifier}" for each in own} == set(pins)


def _pinned(shelf: Shelf) -> set[str]:
    return {_plain(package_of(pin)) for recipe in shelf.recipes[:1] for pin in recipe.pins}


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
