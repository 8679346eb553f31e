"""MapRoute's report: what was erased, what was only suspected, and what came close."""

from typing import Any

from ..routing.matches import Route
from ..routing.settings import ROUTER
from .mapper import Mapper
from .rewriting import Routes
from .settings import MAPROUTE


def _found_in(route: Route) -> list[str]:
    if route.imposed:
        return ["unrouted"]
    places = []
    if route.matches:
        places.append("rows")
    if route.pooled:
        places.append("pooled")
    return places


def _strength(route: Route) -> tuple[bool, bool, float]:
    return bool(route.matches), route.fired, route.margin


class Report:
    """Gathers the routes of all prompts in one conditioning."""

    def __init__(self, loaded: int) -> None:
        self._loaded = loaded
        self._strongest: Routes = {}
        self._erased: set[Mapper] = set()
        self._suspected: set[Mapper] = set()

    def add(self, routes: Routes) -> None:
        for mapper, route in routes.items():
            self._strongest[mapper] = max(route, self._strongest.get(mapper, route), key=_strength)
            if mapper.changes_tokens(route):
                self._erased.add(mapper)
            elif route.fired:
                self._suspected.add(mapper)

    def _line(self, mapper: Mapper) -> dict[str, Any]:
        route = self._strongest[mapper]
        scores = {"score": round(route.score, 3), "threshold": round(route.threshold, 3)}
        return {"concept": mapper.name, **scores, "found_in": _found_in(route)}

    def as_json(self) -> dict[str, Any]:
        """Return the report. A concept that was erased from one prompt and suspected in another is in both lists."""
        routes = self._strongest
        ranked = sorted(routes, key=lambda mapper: routes[mapper].margin, reverse=True)
        near = [mapper for mapper in ranked if not routes[mapper].fired and routes[mapper].margin > -ROUTER.near_miss]
        return {
            "erased": [mapper.name for mapper in routes if mapper in self._erased],
            "suspected": [mapper.name for mapper in routes if mapper in self._suspected],
            "fired": [self._line(mapper) for mapper in ranked if routes[mapper].fired],
            "near_misses": [self._line(mapper) for mapper in near[: MAPROUTE.near_misses_reported]],
            "loaded": self._loaded,
        }
