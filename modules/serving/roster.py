"""Remembers each model's latest stay, even one that has ended, and which model is the user's own.

The user's own is the one that they last loaded, or failing that the chat model used last.
Changed only under the pool's lock. Any thread may read it.
"""

from pathlib import Path

from modules.serving.resident import Resident, Status


class Roster:
    def __init__(self) -> None:
        self.problem = ""  # why a model that was expected is not there
        self._latest: dict[Path, Resident] = {}
        self._chosen: Resident | None = None

    @property
    def own(self) -> Resident | None:
        if (chosen := self._chosen) and _can_answer(chosen):
            return chosen
        chatting = (each for each in list(self._latest.values()) if not each.model.facts.embeds)
        able = filter(_can_answer, chatting)
        return max(able, key=lambda each: (bool(each.last_loaded), each.used_at), default=None)

    @property
    def status(self) -> Status:
        if (chosen := self._chosen) and (status := chosen.status).state != "empty":
            return status
        if own := self.own:
            return own.status
        return Status("failed", problem=self.problem) if self.problem else Status()

    def latest(self, path: Path) -> Resident | None:
        return self._latest.get(path)

    def enter(self, resident: Resident) -> Resident:
        """It takes the place of its model's last stay."""
        if previous := self._latest.get(resident.model.path):
            previous.retire()
            if previous is self._chosen:
                self._chosen = resident
        self._latest[resident.model.path] = resident
        return resident

    def choose(self, resident: Resident) -> Resident:
        """It also takes the place of the model that was chosen before."""
        if self._chosen:
            self._chosen.retire()
            del self._latest[self._chosen.model.path]
        self._chosen, self.problem = resident, ""
        return self.enter(resident)

    def keep_own(self) -> None:
        self._chosen = self.own

    def forget(self, path: Path) -> None:
        if self._latest.pop(path, None) is self._chosen:
            self._chosen = None

    def clear(self) -> None:
        self._latest, self._chosen, self.problem = {}, None, ""


def _can_answer(resident: Resident) -> bool:
    return bool(resident.last_loaded) or not resident.has_ended
