"""Lists, plans, loads, unloads and deletes models. A request names a model, never a path."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends
from pydantic import ConfigDict, Field
from starlette.responses import Response

from loaders.errors import LoadstoneError
from modules.api.bodies import Body, api_router
from modules.api.manage.answers import InMemory, Listing, Memory, Saved, answer, in_memory
from modules.api.manage.options import ALLOWED, describe_options, read_options
from modules.api.queue import Place, Queue
from modules.evaluation.reports import ranking_json
from modules.library.address import parse_address
from modules.library.catalog import entry_json
from modules.library.inspection import Model
from modules.services import Services


class Named(Body):
    model_config = ConfigDict(extra="forbid")

    model: str = Field(min_length=1, max_length=4096)
    """A name from the library."""


class WithOptions(Named):
    options: dict[str, Any] = Field({}, json_schema_extra=describe_options)
    """Load settings. A null leaves one to the planner, whatever is saved."""


class Loading(WithOptions):
    beside: bool = False
    """Leave the default model as it is: the one for the page, and for requests that name none."""


class Unloading(Body):
    model_config = ConfigDict(extra="forbid")

    model: str | None = None
    """Unset, every model."""


def models_router(services: Services, queue: Queue) -> APIRouter:
    router, manager = api_router("Models"), services.manager

    def known(name: str, *, weights_needed: bool = True) -> Model | None:
        """The command line may have loaded one from outside the library."""
        held = (each.model for each in (*manager.statuses, manager.status) if each.model)
        return next((model for model in held if model.name == name), None) or (
            services.library.named(name, weights_needed=weights_needed)
        )

    def required(name: str) -> Model:
        if model := known(name):
            return model
        raise _not_found(name)

    def options_for(model: Model, body: WithOptions) -> dict[str, Any]:
        return {**manager.usual_options(model), **read_options(body.options, services.specs)}

    @router.get("/models", summary="List the library, and what is loaded", response_model=Listing)
    def list_models() -> Response:
        """`models` is as from `loadstone list --json`."""
        return answer(Listing([*map(entry_json, services.library.scan())], in_memory(manager)))

    @router.post("/plan", summary="Rank the ways to run a model", response_model=dict[str, Any])
    def plan(body: WithOptions) -> Response:
        """As `loadstone plan --json`. The model may also be a hub id: only its headers are read."""
        if not (model := known(body.model, weights_needed=False)):
            try:
                address = parse_address(body.model)
            except LoadstoneError:
                raise _not_found(body.model) from None
            model = services.own_models.preview(address)
        hardware = manager.hardware_for_next_load()
        advice = services.advisor.advise(model, options_for(model, body), hardware)
        report = ranking_json(model, advice.ranking, services.recommender.recommend(advice))
        return answer(report | {"notes": advice.notes})

    @router.post("/plan/accept", summary="Switch to the recommended plan", status_code=204)
    def accept_plan(body: WithOptions) -> None:
        """The one that `/manage/plan` gives as `recommended`. The default model is loaded again."""
        options = options_for(model := required(body.model), body)
        advice = services.advisor.advise(model, options, manager.hardware_for_next_load())
        if not (found := services.recommender.recommend(advice)):
            message = f"No plan is recommended for {model.name}. `loadstone bench` measures them."
            raise LoadstoneError(message, "invalid_request", "model")
        services.accept_recommended(model, options, found.plan.summary)

    @router.post("/load", summary="Load a model", response_model=InMemory)
    async def load(body: Loading, place: Annotated[Place, Depends(queue.place)]) -> Response:
        """Answers once the model is ready. Meanwhile, `/manage/models` shows the progress."""

        def work(_: object, is_abandoned: Callable[[], bool]) -> InMemory:
            options = options_for(model := required(body.model), body)
            if body.beside or model.facts.embeds:
                loaded = manager.load_beside(model, options, is_abandoned)
            else:
                loaded = manager.load(model, options)
            return InMemory.ready(loaded, model == manager.status.model)

        return answer(await place.run("", work))

    @router.post("/unload", summary="Unload a model, or stop its load", response_model=Memory)
    def unload(body: Unloading) -> Response:
        """Its unfinished replies fail."""
        if body.model is None:
            manager.unload()
        else:
            manager.release(required(body.model).path)
        return answer(Memory(in_memory(manager)))

    @router.get("/settings", summary="List the saved load settings", response_model=Saved)
    def list_settings() -> Response:
        """By model. Only those that a request may set are given."""
        saved, paths = services.advisor.saved_settings, services.library.paths()
        found = {name: saved.get(str(path)) or {} for name, path in paths.items()}
        shown = {name: {k: v for k, v in found[name].items() if k in ALLOWED} for name in found}
        return answer(Saved({name: options for name, options in shown.items() if options}))

    @router.post("/settings/reset", summary="Forget a model's settings and plan", status_code=204)
    def reset_settings(body: Named) -> None:
        """Its next load is planned as if it were new."""
        services.advisor.forget(required(body.model).path)

    @router.post("/settings", summary="Save a model's load settings", status_code=204)
    def save_settings(body: WithOptions) -> None:
        """Every later load starts from them. They replace those that a request may set."""
        advisor, model = services.advisor, required(body.model)
        saved = advisor.saved_settings.get(str(model.path)) or {}
        kept = {name: value for name, value in saved.items() if name not in ALLOWED}
        advisor.save(model, kept | read_options(body.options, services.specs))

    @router.post("/delete", summary="Delete a downloaded model", status_code=204)
    def delete(body: Named) -> None:
        """It takes the whole name. Models in other folders than Loadstone's own are refused."""
        if not (path := services.library.paths().get(body.model)):
            raise _not_found(body.model)
        services.delete_model(path)

    return router


def _not_found(name: str) -> LoadstoneError:
    message = f"The library has no model {name[:200]!r}. GET /manage/models lists the names."
    return LoadstoneError(message, "model_not_found", "model")
