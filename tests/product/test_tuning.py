"""The tuner from the page, and from its command."""

import json
import threading

from playwright.sync_api import expect

from modules.cli.main import main
from modules.evaluation.tuning.judging import Speed
from modules.evaluation.tuning.track import Track
from tests.support.page import button, open_tab
from tests.support.product import wait_until
from tests.support.stage import staged


def favour_a_change(monkeypatch, may_go_on):
    """The workers are real, and their speeds are scripted."""
    real = Track.time

    def time(track, entrant):
        may_go_on.wait(60)
        real(track, entrant)
        return Speed(900, 60 if entrant.settings else 40)

    monkeypatch.setattr(Track, "time", time)


def test_cancelling_tuning_and_forgetting_on_the_page(page, tiny_llama, tmp_path, monkeypatch):
    favour_a_change(monkeypatch, may_go_on := threading.Event())
    with staged(tmp_path, tiny_llama, ctx_size=256, batch_size=64) as stage:
        manager, card = stage.services.manager, page.locator("#tuning")
        usual = manager.own.plan.settings
        page.goto(stage.url)
        open_tab(page, "Benchmarks")
        button(card, "Tune").click()
        expect(card).to_contain_text("Trying flash_attention")
        card.get_by_role("button", name="Cancel tuning").click()
        stage.wait(page, lambda: stage.services.runner.running.is_cancelled)
        may_go_on.set()
        expect(card).to_contain_text("was cancelled")

        button(card, "Tune").click()
        expect(card.get_by_label("Trials")).to_contain_text("Taken. It is 36% faster")
        wait_until(lambda: manager.own and manager.own.plan.settings != usual)
        button(card, "Forget this tuning").click()
        expect(card.get_by_label("Trials")).to_have_count(0)
        wait_until(lambda: manager.own and manager.own.plan.settings == usual)


def test_the_command_tunes_and_forgets(tiny_llama, tmp_path, monkeypatch, capsys):
    favour_a_change(monkeypatch, may_go_on := threading.Event())
    may_go_on.set()

    def printed(command, *flags):
        fixed = "--threads", "1", "--ctx-size", "256", "--batch-size", "64"
        assert main([command, str(tiny_llama), *flags, *fixed, "--data-dir", str(tmp_path)]) == 0
        return capsys.readouterr().out

    tuning = json.loads(printed("tune", "--json"))
    (trial,) = tuning["trials"]
    assert (tuning["settings"], trial["writing"]) == ({"flash_attention": trial["value"]}, [60, 40])
    assert f"faster with flash_attention {trial['value']}, as measured" in printed("plan")
    printed("tune", "--forget")
    assert printed("plan").count("`loadstone tune MODEL`") == 1
