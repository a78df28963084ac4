"""Compiles the grammar of a call, in the template's own syntax."""

import functools
import json
from collections.abc import Collection

from loaders.errors import LoadstoneError
from loaders.hooks import Tokenizer
from loaders.runtime.grammar import Grammar
from loaders.runtime.tools.argument_rules import ArgumentRules
from loaders.runtime.tools.notations import Notation
from loaders.runtime.tools.reader import Calling
from loaders.runtime.tools.rules import Rules, either, literal
from loaders.runtime.tools.schemas import Schema, closed, properties

NAME = "the tools' grammar"
_ANY: Schema = {"type": "object"}


class CallGrammar:
    """A forced call is held to its schema as far as can be, and a strict one wholly.

    Any other is only held to the syntax: a grammar fixes the order of the arguments, and a model
    that began with another would lose those before it.
    """

    def __init__(self, calling: Calling, tokenizer: Tokenizer, strict: Collection[str]) -> None:
        self._syntax, self._tokenizer = calling.syntax, tokenizer
        self._rules = rules = Rules(_controls(tokenizer))
        self.warnings: list[str] = []
        middle, calls = rules.add(either(map(rules.marker, self._syntax.middles))), []
        for name, schema in calling.schemas.items():
            is_strict = name in strict
            held = self._usable(name, schema, is_strict) if calling.is_forced or is_strict else _ANY
            arguments = ArgumentRules(rules, held, is_lenient=not is_strict)
            calls.append(f"{literal(name)} {middle} {arguments.written_in(self._syntax.notation)}")
        self._from_name = f"{either(calls)} {rules.marker(self._syntax.closer)}"

    def whole(self) -> Grammar:
        opener = either(map(self._rules.marker, self._syntax.openers))
        return self._compiled(f"{opener} {self._from_name}")

    def from_name(self) -> Grammar:
        """The rest of a call that the model has opened."""
        return self._compiled(self._from_name)

    def _compiled(self, start: str) -> Grammar:
        return Grammar(NAME, self._rules.source(start), self._tokenizer, is_lark=True)

    def _usable(self, name: str, schema: Schema, is_strict: bool) -> Schema:
        if not properties(schema) and schema.keys() <= {"type", "properties", "required"}:
            schema = {"additionalProperties": bool(schema.get("required"))} | schema
        schema, subject = dict(closed(schema)), f"The schema of {name}"
        about = self._syntax.notation, self._tokenizer, is_strict
        try:
            self.warnings += _try(subject, json.dumps(schema), *about)
        except LoadstoneError as error:
            if is_strict:
                raise
            self.warnings.append(f"{str(error).rstrip('.')}. So its arguments may not fit it.")
            return _ANY
        return schema


@functools.lru_cache(maxsize=1024)  # a client sends the same tools with every request
def _try(
    subject: str, source: str, notation: Notation, tokenizer: Tokenizer, is_strict: bool
) -> list[str]:
    """Compiles a schema on its own, so that a fault or a warning names its tool."""
    rules, schema = Rules(_controls(tokenizer)), json.loads(source)
    arguments = ArgumentRules(rules, schema, is_lenient=not is_strict)
    try:
        if schema.get("type", "object") != "object":
            raise ValueError("its type must be object")
        start = arguments.written_in(notation)
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        message = f"{subject} cannot be used. It is not a schema for arguments: {error}."
        raise LoadstoneError(message, "invalid_request") from error
    grammar = Grammar(subject, rules.source(start), tokenizer, is_lark=True)
    if not arguments.unheld:
        return grammar.warnings
    cause = f"This model's way of writing calls cannot be held to {min(arguments.unheld)}."
    if is_strict:
        raise grammar.refusal(f"{cause} Leave that out, or turn strict off.")
    return [*grammar.warnings, f"{subject}: {cause}"]


@functools.lru_cache(maxsize=1)
def _controls(tokenizer: Tokenizer) -> dict[str, int]:
    return {tokenizer.decode([token]): token for token in tokenizer.control_ids}
