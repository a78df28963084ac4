"""The real argument parsers and request schemas of vLLM and SGLang, in a process of their own."""

import argparse
import dataclasses
import json
import subprocess
import sys
import traceback
import warnings

from tests.support.servers.hollow import Hollow

REAL = {
    "vllm": """
        config/ envs.py exceptions.py sampling_params.py engine/arg_utils.py utils/argparse_utils.py
        entrypoints/common/cli_args.py entrypoints/generate/base/protocol.py
        entrypoints/openai/chat_completion/protocol.py entrypoints/openai/completion/protocol.py
        entrypoints/openai/models/protocol.py entrypoints/serve/engine/protocol.py
        entrypoints/serve/tokenize/protocol.py renderers/chat_utils.py v1/serial_utils.py
        model_executor/layers/quantization/__init__.py
        tool_parsers/__init__.py reasoning/__init__.py
    """,
    "sglang": """
        srt/server_args.py srt/arg_groups/ srt/environ.py srt/entrypoints/openai/protocol.py
        srt/sampling/sampling_params.py srt/function_call/parser_names.py
        srt/parser/reasoning_parser_names.py
    """,
}


class Judge:
    """Each method returns what the engine made of it, or raises `ValueError` with its objection."""

    def __init__(self, loader, variables):
        from modules.paths import ROOT
        from tests.support.sources import unpacked

        self.folder = unpacked(loader, loader, tuple(f"{loader}/{p}" for p in REAL[loader].split()))
        places = map(str, (self.folder, unpacked("vllm", "msgspec")))
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, loader, *places],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=variables,
        )

    def parse(self, arguments):
        return self._ask("parse", arguments)

    def read(self, path, body):
        return self._ask("read", path, body)

    def knows(self, variable):
        return self._ask("knows", variable)

    def close(self):
        self._process.communicate()

    def _ask(self, *question):
        print(json.dumps(question), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        assert line, "the judge has died"
        answer, objection = json.loads(line)
        if objection:
            raise ValueError(objection)
        return answer


class Vllm:
    def __init__(self):
        import vllm.utils
        from vllm.entrypoints.common.cli_args import make_arg_parser
        from vllm.platforms import current_platform
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        current_platform.device_type = "cuda"
        vllm.utils.random_uuid = lambda: "id"
        self._parser = FlexibleArgumentParser()
        make_arg_parser(self._parser.add_subparsers(dest="subparser").add_parser("serve"))

    def parse(self, arguments):
        from vllm import reasoning, tool_parsers
        from vllm.config import CacheConfig
        from vllm.entrypoints.common.cli_args import validate_parsed_serve_args
        from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS

        validate_parsed_serve_args(parsed := self._parser.parse_args(arguments))
        # It checks these only later in its start.
        _among(parsed.tool_call_parser, tool_parsers._TOOL_PARSERS_TO_REGISTER)
        _among(parsed.reasoning_parser, reasoning._REASONING_PARSERS_TO_REGISTER)
        _among(parsed.quantization, QUANTIZATION_METHODS)
        CacheConfig(
            cache_dtype=parsed.kv_cache_dtype, gpu_memory_utilization=parsed.gpu_memory_utilization
        )
        return vars(parsed)

    def read(self, path, body):
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
        from vllm.entrypoints.openai.completion.protocol import CompletionRequest
        from vllm.entrypoints.serve.tokenize import protocol

        counts = protocol.TokenizeChatRequest if "messages" in body else None
        schema, result = {
            "/v1/chat/completions": (ChatCompletionRequest, None),
            "/v1/completions": (CompletionRequest, None),
            "/tokenize": (counts or protocol.TokenizeCompletionRequest, protocol.TokenizeResponse),
            "/detokenize": (protocol.DetokenizeRequest, protocol.DetokenizeResponse),
        }[path]
        request = _validated(schema, body)
        if result:
            return list(result.model_fields)
        return _fields(request.to_sampling_params(request.max_tokens, {}))

    def knows(self, variable):
        from vllm import envs

        return variable in envs.environment_variables


class Sglang:
    def __init__(self):
        import sglang.utils
        from sglang.srt.server_args import ServerArgs

        sglang.utils.convert_json_schema_to_str = json.dumps
        ServerArgs.add_cli_args(parser := argparse.ArgumentParser(allow_abbrev=False))
        self._parser = parser

    def parse(self, arguments):
        return vars(self._parser.parse_args(arguments))

    def read(self, path, body):
        from sglang.srt.entrypoints.openai import protocol
        from sglang.srt.sampling.sampling_params import SamplingParams

        schema, result = {
            "/v1/chat/completions": (protocol.ChatCompletionRequest, None),
            "/v1/completions": (protocol.CompletionRequest, None),
            "/tokenize": (protocol.TokenizeRequest, protocol.TokenizeResponse),
            "/detokenize": (protocol.DetokenizeRequest, protocol.DetokenizeResponse),
        }[path]
        if "messages" in body and result:  # it reads the rest as a chat request's
            _validated(protocol.ChatCompletionRequest, body)
            schema.model_validate(body).to_chat_completion_request()
            return list(result.model_fields)
        request = _validated(schema, body)
        if result:
            return list(result.model_fields)
        if "messages" not in body:  # the code that turns this into samplers needs a whole server
            return {}
        sampling = SamplingParams(**request.to_sampling_params(request.stop, {}))
        sampling.verify(vocab_size=50_000)
        return _fields(sampling)

    def knows(self, variable):
        from sglang.srt.environ import envs

        return hasattr(envs, variable)


def _validated(schema, body):
    """Both pass over a field that they do not know, which is the mistake to find."""
    if unknown := body.keys() - schema.model_fields.keys():
        raise ValueError(f"{schema.__name__} has no {unknown}")
    return schema.model_validate(body)


def _among(value, known):
    if value and value not in known:
        raise ValueError(f"there is no {value}")


def _fields(struct):
    return {name: getattr(struct, name) for name in struct.__struct_fields__}


def _refuse(_, message):
    raise ValueError(message)


def main(loader, *places):
    warnings.simplefilter("ignore")
    answers, sys.stdout = sys.stdout, sys.stderr
    sys.path[:0] = places
    Hollow(places[0], loader)
    argparse.ArgumentParser.error = _refuse
    judge = {"vllm": Vllm, "sglang": Sglang}[loader]()
    for method, *arguments in map(json.loads, sys.stdin):
        try:
            answer = getattr(judge, method)(*arguments), None
        except Exception:
            answer = None, traceback.format_exc()
        print(json.dumps(answer, default=_plain), file=answers, flush=True)


def _plain(value):
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    names = value.__dataclass_fields__ if is_record else ()
    return {name: getattr(value, name, None) for name in names} or repr(value)


if __name__ == "__main__":
    main(*sys.argv[1:])
