"""The row of each node."""

from gpus.planner.state.plan import Plan


def report(plan: Plan) -> None:
    view = plan.after
    rooms = view.rooms()
    for name in sorted(view.unreported_nodes):
        if room := rooms.get(name):
            offers = map(view.offers.by_name.__getitem__, room.report)
            fabrics = {offer.name: fabric for offer in offers if (fabric := offer.fabric_of(room.node))}
            plan.put(
                view.node_state(name),
                ready=room.node.ready,
                cordoned=room.node.cordoned,
                gpus=room.report,
                earmarked=room.earmarked,
                fabrics=fabrics,
                spot={name: tally._asdict() for name, tally in room.spot.items()},
            )
        elif state := view.node_states.first("name", name):
            if state.quarantine:
                plan.note(
                    state, "QuarantineEnded", "The node was removed. If it joins again, it starts afresh."
                )
            plan.drop(state)
    view.unreported_nodes.clear()
