"""What made a reply."""

from typing import Any

from fastapi import APIRouter

from modules.api.bodies import api_router
from modules.services import Services


def receipts_router(services: Services) -> APIRouter:
    router = api_router("Receipts")

    @router.get("/receipts/{receipt_id}", summary="Read a reply's receipt")
    def read_receipt(receipt_id: str) -> dict[str, Any]:
        """Each response names its own in `receipts`. The prompt and the reply are never given."""
        return services.ledger.find(receipt_id).as_json()

    return router
