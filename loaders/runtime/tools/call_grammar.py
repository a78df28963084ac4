"""Compiles the grammar of a reply's calls, in the template's own syntax."""

from collections.abc import Collection

from loaders.errors import LoadstoneError
from loaders.hooks import Tokenizer
from loaders.runtime.grammar import Grammar
from loaders.runtime.tools.argument_rules import ArgumentRules
from loaders.runtime.tools.reader import Calling
from loaders.runtime.tools.rules import Rules, either, literal
from loaders.runtime.tools.schemas import Schema, closed, properties

MOST_FORCED_CALLS = 16  # a small model that is made to call may never think of stopping
NAME = "the tools' grammar"
_ANY: Schema = {"type": "object"}


class CallGrammar:
    """A forced call is held to its schema as far as can be, and a strict one wholly.

    Any other is only held to the syntax: a grammar fixes the order of the arguments, and a model
    that began with another would lose those before it.
    """

    def __init__(
        self, calling: Calling, tokenizer: Tokenizer, strict: Collection[str], *, is_forced: bool
    ) -> None:
        self._calling, self._tokenizer, self._strict = calling, tokenizer, strict
        self._controls = {tokenizer.decode([id_]): id_ for id_ in tokenizer.control_ids}
        self.warnings: list[str] = []
        self._schemas = {
            name: self._usable(name, schema) if is_forced or name in strict else _ANY
            for name, schema in calling.schemas.items()
        }

    def whole(self, endings: Collection[str]) -> Grammar:
        """All of a reply's calls. `endings` are for a template that ends a turn with words."""
        rules, syntax = Rules(self._controls), self._calling.syntax
        call = self._call(rules)
        start = f"{either(map(rules.marker, syntax.openers))} {call}"
        if not self._calling.is_parallel:  # the reply ends with the call
            return self._compiled(NAME, rules, start)
        if syntax.again is not None:
            start += f" ({rules.marker(syntax.again)} {call}){{0,{MOST_FORCED_CALLS - 1}}}"
        ending = f"{either(map(literal, endings))}?" if endings else ""
        return self._compiled(NAME, rules, f"{start} {rules.marker(syntax.tail)} {ending}")

    def from_name(self) -> Grammar:
        """The rest of one call that the model has opened."""
        rules = Rules(self._controls)
        return self._compiled(NAME, rules, self._call(rules))

    def _call(self, rules: Rules) -> str:
        syntax = self._calling.syntax
        middle = rules.add(either(map(rules.marker, syntax.middles)))
        calls = (
            f"{literal(name)} {middle} {self._arguments(rules, name, schema)[0]}"
            for name, schema in self._schemas.items()
        )
        return rules.add(f"{either(calls)} {rules.marker(syntax.closer)}")

    def _arguments(self, rules: Rules, name: str, schema: Schema) -> tuple[str, set[str]]:
        arguments = ArgumentRules(rules, schema, is_lenient=name not in self._strict)
        return arguments.written_in(self._calling.syntax.notation), arguments.unheld

    def _usable(self, name: str, schema: Schema) -> Schema:
        """The schema, once it has compiled on its own, so that a fault names its tool."""
        if not properties(schema) and schema.keys() <= {"type", "properties", "required"}:
            schema = {"additionalProperties": bool(schema.get("required"))} | schema
        schema, subject = closed(schema), f"The schema of {name}"
        try:
            self._try(subject, name, schema)
        except LoadstoneError as error:
            if name in self._strict:
                raise
            self.warnings.append(f"{error} Its arguments may not fit it.")
            return _ANY
        return schema

    def _try(self, subject: str, name: str, schema: Schema) -> None:
        rules = Rules(self._controls)
        try:
            if schema.get("type", "object") != "object":
                raise ValueError("its type must be object")
            start, unheld = self._arguments(rules, name, schema)
        except (TypeError, ValueError, AttributeError, RecursionError) as error:
            message = f"{subject} cannot be used. It is not a schema for arguments: {error}."
            raise LoadstoneError(message, "invalid_request", "toolbox") from error
        grammar = self._compiled(subject, rules, start)
        self.warnings += grammar.warnings
        if unheld:
            cause = f"This model's way of writing calls cannot be held to {min(unheld)}."
            if name in self._strict:
                raise grammar.refusal(f"{cause} Leave that out, or turn strict off.")
            self.warnings.append(f"{subject}: {cause}")

    def _compiled(self, name: str, rules: Rules, start: str) -> Grammar:
        return Grammar(name, rules.source(start), self._tokenizer, is_lark=True)
