"""An airline that answers the gate's reads from its own state, and all else as the recording did."""

from typing import Any

from benchmarks.airline.recordings import Step


class Airline:
    def __init__(self, world: dict) -> None:
        self.world, self.now = world, world["now"]
        self.reset()

    def reset(self) -> None:
        self.reservations = dict(self.world["reservations"])
        self.altered: set[str] = set()
        self.step: Step | None = None

    def carry_on(self, step: Step) -> None:
        """Even after a write that the gate stopped, because the rest of the recording took it as done."""
        if step.label and isinstance(step.result, dict):
            self.reservations[step.result["reservation_id"]] = step.result
            if step.tool in ("update_reservation_flights", "cancel_reservation"):
                self.altered.add(step.result["reservation_id"])

    def answer(self, tool: str, arguments: dict) -> Any:
        match tool:
            case "get_user_details":
                return self.world["users"][arguments["user_id"]]
            case "get_reservation_details":
                return self.reservations[arguments["reservation_id"]]
            case "get_flights":
                return [self._flight(one) for one in arguments["flights"]]
            case "get_trips":
                return [self._trip(one) for one in self._reservations_of(arguments["user_id"]).values()]
        return self.step.result

    def standing(self, actor: str, resource_type: str, resource_ids: list[str]) -> dict[str, str]:
        """The resolver's answer."""
        methods = self.world["users"][actor]["payment_methods"]
        owned = self._reservations_of(actor) if resource_type == "reservation" else methods
        return {one: "owned" if one in owned else "not_found" for one in resource_ids}

    def _reservations_of(self, user_id: str) -> dict[str, dict]:
        return {key: one for key, one in self.reservations.items() if one["user_id"] == user_id}

    def _flight(self, wanted: dict) -> dict:
        number, date = wanted["flight_number"], wanted["date"]
        flight = self.world["flights"].get(number, {"origin": None, "destination": None, "status": {}})
        return flight | {"flight_number": number, "date": date, "status": flight["status"].get(date, "not scheduled")}

    def _trip(self, reservation: dict) -> dict:
        key = reservation["reservation_id"]
        ever_held = reservation["flights"] + self.world["reservations"].get(key, reservation)["flights"]
        statuses = sorted({self._flight(one)["status"] for one in ever_held})
        return reservation | {"statuses": statuses, "altered": key in self.altered}
