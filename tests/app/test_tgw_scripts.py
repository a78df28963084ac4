import json
from textwrap import dedent

import pytest

from loaders.protocol import Message
from loaders.sampling import Sampling
from modules.extensions.hooks import Input
from modules.services import Services
from tests.support.casts import chat, hooks_for, request_for
from tests.support.guide import write_examples, write_files


@pytest.fixture
def install(tmp_path):
    """Gives the extensions of a fresh start, with this script on as "mine"."""

    def install(script, files=None):
        files = {
            name: dedent(text) for name, text in {"script.py": script, **(files or {})}.items()
        }
        write_files(tmp_path / "data/extensions/mine", files)
        return Services(tmp_path / "data", extensions=["mine"]).extensions

    return install


def output(extensions, text=""):
    hooks = hooks_for(extensions)
    result = hooks.change_output(text)
    assert hooks.warnings == []
    return result


def problem(extensions):
    assert extensions.named("mine") not in extensions.active
    return extensions.named("mine").problem


def test_the_guides_example(tmp_path):
    names = write_examples("moving.md", tmp_path / "extensions")
    extensions = Services(tmp_path, extensions=names).extensions
    assert output(extensions, "Hi") == "Hi\n\nYours truly"
    assert extensions.named("signed").title == "Signed"


def test_it_has_only_the_hooks_that_the_script_calls_for(install):
    extensions = install(
        "def input_modifier(string): return string\ndef custom_css(): return 'a{}'"
    )
    assert extensions.named("mine").hooks == {"change_input", "css"}
    assert dict(extensions.answers("css", str))["mine"] == "a{}"


@pytest.mark.parametrize(
    ("arguments", "result", "expected"),
    [
        ("string", "string", "x"),
        ("string, state", "state['name1']", "Ada"),
        ("string, is_chat=False", "str(is_chat)", "True"),
        ("text, state, is_chat=False", "f'{text}{state[\"mode\"]}{is_chat}'", "xchat-instructTrue"),
    ],
)
def test_a_modifier_gets_what_it_declares(install, arguments, result, expected):
    extensions = install(f"def input_modifier({arguments}): return {result}")
    assert hooks_for(extensions).change_input("x") == Input(expected, "x")


def test_the_input_modifiers_run_in_order_and_one_changes_what_is_shown(install):
    extensions = install("""
        def chat_input_modifier(text, visible_text, state):
            return f"{text} 1 {visible_text}", visible_text + "!"
        def input_modifier(string):
            return string + " 2"
    """)
    assert hooks_for(extensions).change_input("a<b") == Input("a<b 1 a&lt;b 2", "a<b!")


def test_output_is_escaped_for_the_script_and_comes_back_as_it_was(install):
    extensions = install('def output_modifier(s): return f\'{s} {"<" in s} {"&lt;b" in s}\'')
    assert output(extensions, "<b> &amp; it's") == "<b> &amp; it's False True"


def test_the_state_changes_the_sampler_and_the_prompt(install):
    extensions = install(r"""
        def state_modifier(state):
            state["temperature"] /= 2
            state["max_new_tokens"] = 7
            state["custom_stopping_strings"] += ", '\\nB'"
            state["custom_token_bans"] = "4, 5"
            state["context"] += " More."
            state["custom_system_message"] = "Be brief."
            state["start_with"] = "So"
            state["mine"] = state["history"]["internal"][0][1]
            return state
        def bot_prefix_modifier(string, state):
            return f"{string} {state['mine']} "
    """)
    options = {"sampling": Sampling(temperature=0.8, top_k=3, stop=("A",), seed=1)}
    card = {"system_prompt": "S", "description": "A sailor."}
    request = request_for(extensions, chat("Ahoy.", "Hi"), card=card, **options)
    assert request.sampling == Sampling(
        temperature=0.4, top_k=3, stop=("A", "\nB"), seed=1, max_tokens=7, banned_tokens=(4, 5)
    )
    texts = [message.content for message in request.messages]
    assert texts == ["S", "A sailor. More.", "Be brief.", "Ahoy.", "Hi"]
    assert request.prefill == "Ahoy. So"
    alone = request_for(extensions, chat("Ahoy.", "Hi"), source="api")
    assert [message.content for message in alone.messages[:2]] == ["Be brief.", " More."]
    assert alone.sampling.stop == ("\nB",)


def test_an_untouched_state_and_history_change_nothing(install):
    extensions = install("state_modifier = history_modifier = lambda same: same")
    messages = chat(Message("user", "a"), Message("user", "b"), Message("system", "c"), "d", "e")
    sampling = Sampling(stop=('"x", "y"',), sampler_priority=("top_k", "top_p"), seed=3)
    request = request_for(extensions, messages, sampling=sampling)
    assert (request.messages, request.sampling, request.prefill) == (tuple(messages), sampling, "")


def test_the_history_is_pairs_and_the_model_reads_what_comes_back(install):
    extensions = install("""
        import json
        def history_modifier(history):
            history["internal"][1:] = [[json.dumps(history), "ok"]]
            return history
    """)
    messages = chat(Message("system", "S"), "Ahoy.", "a<b", "c", "new")
    system, greeting, seen, *rest = request_for(extensions, messages).messages
    assert [system, greeting, *rest] == chat(Message("system", "S"), greeting, "ok", "new")
    assert (greeting, seen.role) == (Message("assistant", "Ahoy."), "user")
    assert json.loads(seen.content) == {
        "internal": [["<|BEGIN-VISIBLE-CHAT|>", "Ahoy."], ["a<b", "c"]],
        "visible": [["", "Ahoy."], ["a&lt;b", "c"]],
        "metadata": {},
    }


def test_params_are_saved_settings_and_stay_the_scripts_own(install):
    script = """
        params = {"display_name": "M", "is_tab": True, "My word": "a", "n": -1, "own": len("ab")}
        def setup():
            params["first"] = params["My word"]
        def output_modifier(string):
            params["n"] += 1
            return f"{params['first']} {params['My word']} {params['n']}"
    """
    extensions = install(script)
    assert dict(extensions.named("mine").settings) == {"my_word": "a", "n": -1}
    assert output(extensions) == "a a 0"
    extensions.configure("mine", {"my_word": "b", "n": "-1"})
    assert output(extensions) == "a b 1"
    assert output(install(script)) == "b b 0"


def test_it_finds_its_own_code_and_files_from_any_folder(install, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    script = """
        from pathlib import Path
        name = "made"
        Path(f"extensions/mine/{name}.txt").write_text("made")
        from extensions.mine.parts import near
        def output_modifier(string):
            import extensions.mine.late as late
            return f"{near.WORD} {late.WORD} {string}extensions/mine " + "extensions/mine"
    """
    files = {
        "parts/near.py": "from ..late import WORD",
        "late.py": "from pathlib import *\nWORD = Path('./extensions/mine/made.txt').read_text()",
    }
    extensions = install(script, files)
    assert output(extensions) == "made made extensions/mine extensions/mine"
    assert list(elsewhere.iterdir()) == []
    write_files(tmp_path / "data/extensions/mine", {"late.py": "WORD = 'new'"})
    extensions.reload()
    assert output(extensions).startswith("new new")


def test_internals_are_all_named_before_anything_runs(install, tmp_path):
    script = """
        open(__file__ + ".ran", "w").close()
        from modules import chat, shared
        from . import near
        import bare, extensions.other.script
        def custom_generate_reply(question): ...
        def ui():
            from extensions.mine.deep.far import thing
    """
    files = {
        "near.py": "def f():\n  import modules.ui as ui\nfrom . import script",
        "bare.py": "import importlib\nimportlib.import_module('modules.models')",
        "deep/__init__.py": "import server",
        "deep/far.py": "from modules.text_generation import encode",
        "unused.py": "import modules.training",
    }
    assert problem(install(script, files)).startswith(
        "It needs text-generation-webui's internals: extensions.other, modules.chat, "
        "modules.models, modules.shared, modules.text_generation, modules.ui, server. "
        "It has custom_generate_reply, which Loadstone does not run."
    )
    assert not list(tmp_path.rglob("*.ran"))


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("def f(:", "(script.py, line 1)"),
        ("import absent_package", "needs the package absent_package"),
        ("def setup():\n  1 / 0", "ZeroDivisionError: division by zero (script.py, line 2)"),
        ("from .more import *", "It has tokenizer_modifier"),
    ],
)
def test_a_script_that_cannot_start_is_named_with_its_error(install, script, cause):
    assert cause in problem(install(script, {"more.py": "def tokenizer_modifier(): ..."}))


@pytest.mark.parametrize("function", ["state_modifier", "output_modifier"])
def test_a_modifier_that_returns_nothing_is_left_out(install, function):
    hooks = hooks_for(install(f"def {function}(value): pass"))
    hooks.change_sampling()
    assert hooks.change_output("Hi") == "Hi"
    assert f"{function} gave NoneType" in hooks.warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_script_runs_however_it_was_saved(install, tmp_path, encoding):
    extensions = install("")
    source = "params = {'w': 'café'}\r\ndef output_modifier(s):\r\n  return params['w']\r\n"
    (tmp_path / "data/extensions/mine/script.py").write_bytes(source.encode(encoding))
    extensions.reload()
    assert output(extensions) == extensions.named("mine").settings["w"] == "café"
