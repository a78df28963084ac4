"""Whether a model on the hub would run here."""

from loaders.hardware import Hardware
from modules.library.offers import Offer
from modules.serving.advisor import Advisor


def outlook_of(offer: Offer, advisor: Advisor, hardware: Hardware) -> tuple[str, str]:
    """good, tight or bad, and what would happen here."""
    if offer.facts is None:
        return "bad", offer.problem
    ranking = advisor.rank(offer.facts, hardware, {})
    if ranking.offered and not ranking.plans:
        return "tight", f"Runs here once {ranking.offered.loader.id} is installed."
    if not ranking.plans:
        return "bad", f"Will not run here. {ranking.main_objection}"
    best = ranking.plans[0]
    if not best.fits:
        return "bad", f"Too large for this machine. {best.shortfall}"
    fits = " ".join([f"Fits: {best.summary}.", *best.given_up.values()])
    return "tight" if best.given_up else "good", fits
