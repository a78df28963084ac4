"""A request's body, and a remote server's stream."""

import json

from loaders.protocol import Generate
from modules.api.anthropic.request import MessagesBody
from modules.api.openai.chat_request import ChatRequest
from modules.json_bodies import parse_body
from modules.serving.http.answer import Answer
from tests.support.mock_server import chunk

TEXT = "Café, and then some more words. " * 5


def request(kind, turns):
    def prepare(size, _):
        messages = [message for number in range(size) for message in turns(str(number))]
        data = json.dumps({"messages": messages, "max_tokens": 1}).encode()
        return lambda: kind.model_validate(parse_body(data)).ask()

    return prepare


def openai_turns(id_):
    call = {"id": id_, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    yield {"role": "assistant", "tool_calls": [call]}
    yield {"role": "tool", "tool_call_id": id_, "content": TEXT}


def anthropic_turns(id_):
    call = {"type": "tool_use", "id": id_, "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": id_, "content": TEXT}
    yield from ({"role": "assistant", "content": [call]}, {"role": "user", "content": [result]})


def stream(piece):
    def prepare(size, _):
        def read():
            answer = Answer(Generate(()), lambda _: None, owes_space=False)
            for _ in range(size):
                answer.add(piece)
            answer.finish()

        return read

    return prepare


CALL = {"index": 0, "function": {"name": "f", "arguments": "word "}}
CASES = {
    "Tool calls in an OpenAI request": (200, request(ChatRequest, openai_turns)),
    "Tool calls in an Anthropic request": (200, request(MessagesBody, anthropic_turns)),
    "Chunks of a remote reply": (1_000, stream(chunk("word "))),
    "Chunks of a remote tool call": (1_000, stream(chunk(tool_calls=[CALL]))),
}
