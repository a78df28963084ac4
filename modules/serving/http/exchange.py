"""One reply from one replica: its prompt is fitted and sent, and the answer is read."""

from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Done, Generate
from loaders.reasoning import THINK
from modules.serving.http.answer import Answer
from modules.serving.http.bodies import STREAMED, odds_fields, sampler_fields
from modules.serving.http.concessions import conceded, refused_in
from modules.serving.http.prompts import Prompt, Prompts
from modules.serving.http.refusals import BAD_ROLES, ODD, TOO_LONG, UNREACHABLE, odd_answer
from modules.serving.http.replica import END


@dataclass(frozen=True)
class Exchange:
    request: Generate
    prompts: Prompts
    answer: Answer
    refused: set[str]  # the fields that the server is known to refuse, to which this adds

    async def run(self) -> Done:
        """If the chat template refuses the roles, they are put in an order that any takes."""
        try:
            return await self._fitted()
        except LoadstoneError as error:
            if error.code != BAD_ROLES or self.prompts.is_strict or self.answer.has_begun:
                raise
        return await replace(self, prompts=replace(self.prompts, is_strict=True)).run()

    async def _fitted(self) -> Done:
        async with aclosing(self.prompts.fitting(self.request)) as prompts:
            async for prompt in prompts:
                try:
                    return await self._conceding(prompt)
                except LoadstoneError as error:
                    if error.code != TOO_LONG or self.answer.has_begun:
                        raise
                    refusal = error
        raise refusal

    async def _conceding(self, prompt: Prompt) -> Done:
        """Only a reply proves what was refused, since an error may quote the whole request."""
        refused = set(self.refused)
        while True:
            body = conceded(self._body(prompt), self.request, refused)
            try:
                done = await self._send(prompt, body)
            except LoadstoneError as error:
                if self.answer.has_begun or not (more := refused_in(error, body, self.request)):
                    raise
                refused |= more
            else:
                self.refused.update(refused)
                return done

    async def _send(self, prompt: Prompt, body: dict[str, Any]) -> Done:
        tokens, answer = self.prompts.tokens, self.answer
        replica, is_open = tokens.replica, prompt.text.rstrip().endswith(THINK.opener)
        answer.expect(prompt, opens_thought=is_open and not tokens.dialect.parts_reasoning)
        path = "/v1/chat/completions" if prompt.is_chat else "/v1/completions"
        has_ended = has_choices = False
        async with aclosing(replica.stream(path, body)) as chunks:
            async for chunk in chunks:
                if has_ended := chunk is END:
                    break
                try:
                    answer.add(chunk)
                except ODD:
                    raise odd_answer(replica.host) from None
                has_choices = has_choices or bool(chunk.get("choices"))
        if answer.finish_reason in ("abort", "error") or not (has_ended or answer.finish_reason):
            message = f"{replica.host} broke off its answer. It may have stopped."
            raise LoadstoneError(message, UNREACHABLE)
        if not has_choices:
            raise odd_answer(replica.host)
        return answer.finish()

    def _body(self, prompt: Prompt) -> dict[str, Any]:
        sampling, tokens = self.request.sampling, self.prompts.tokens
        sampling = replace(
            sampling, max_tokens=self._allowance(prompt), stop=sampling.stop + prompt.stops
        )
        request = replace(self.request, sampling=sampling)
        return {
            "model": tokens.model,
            **prompt.fields,
            **sampler_fields(request, tokens.dialect),
            **odds_fields(request, is_chat=prompt.is_chat),
            **STREAMED,
        }

    def _allowance(self, prompt: Prompt) -> int | None:
        """Some servers refuse more than fits. Left unset, a text would get only 16 tokens."""
        wanted, context = self.request.sampling.max_tokens, self.prompts.context
        if prompt.is_exact:
            return min(context - prompt.size, context if wanted is None else wanted)
        if wanted is not None or prompt.is_chat:
            return wanted
        return max(context - 2 * prompt.size, context // 8)
