import pytest

from convsvc.authoring.suggest.moves import find_moves
from convsvc.kube.paths import format_path
from convsvc.kube.schema import Schema
from tests.support.schemas import BOOLEAN, INTEGER, TEXT, described, enum, fields, list_of

DOOR = described(list_of(TEXT), "Who may open the door of the kiln.")
SECRET = fields(name=described(TEXT, "Name of the referent in the namespace."), key=TEXT)
FAN = fields(speed=INTEGER, blades=INTEGER, quiet=BOOLEAN)


def found(older, newer):
    moves = find_moves(Schema(fields(spec=older)), Schema(fields(spec=newer)))
    assert all(move.clue for move in moves)
    return [
        f"{format_path(old[1:])} {'->' if sure else '?'} {format_path(new[1:])}"
        for old, new, _, sure in moves
    ]


CASES = {
    "a description": (
        fields(potters=DOOR),
        fields(access=fields(users=DOOR)),
        ["potters -> access.users"],
    ),
    "a Go comment, which begins with the name": (
        fields(peak=described(INTEGER, "peak is the heat at which the burners stop.")),
        fields(top=described(INTEGER, "top is the heat at which the burners stop.")),
        ["peak -> top"],
    ),
    "the words of the name": (
        fields(ventSpeed=INTEGER, glaze=TEXT),
        fields(vent=fields(speed=INTEGER), glazeRef=fields(kind=TEXT, name=TEXT)),
        ["glaze -> glazeRef.name", "ventSpeed -> vent.speed"],
    ),
    "one clue alone": (
        fields(port=INTEGER),
        fields(http=fields(port=INTEGER)),
        ["port ? http.port"],
    ),
    "renamed, and rearranged within its items": (
        fields(rack=described(list_of(fields(clay=TEXT, soak=TEXT)), "What is fired in one go.")),
        fields(
            load=described(
                list_of(fields(clay=TEXT, soakSeconds=INTEGER)), "What is fired in one go."
            )
        ),
        ["rack -> load", "rack[].soak -> load[].soakSeconds"],
    ),
    "an object moves, and a field leaves it": (
        fields(fan=fields(**FAN["properties"], potters=DOOR)),
        fields(air=fields(fan=FAN), users=DOOR),
        ["fan -> air.fan", "fan.potters -> users"],
    ),
    "like fields keep their names when their object splits": (
        fields(
            plan=fields(
                vent=fields(rule=TEXT, limit=INTEGER),
                ramp=fields(
                    maxRise=described(INTEGER, "How far the heat may move in one hour."),
                    maxFall=described(INTEGER, "How far the heat may move in one hour."),
                ),
            )
        ),
        fields(
            vent=fields(rule=TEXT, limit=INTEGER),
            firing=fields(
                plan=fields(
                    ramp=fields(
                        maxRise=described(INTEGER, "How far the heat may move in one hour."),
                        maxFall=described(INTEGER, "How far the heat may move in one hour."),
                    )
                )
            ),
        ),
        ["plan -> firing.plan", "plan.vent -> vent"],
    ),
    "the closer path breaks a tie": (
        fields(left=fields(potters=DOOR), right=fields(potters=DOOR)),
        fields(left=fields(potterNames=DOOR), right=fields(potterNames=DOOR)),
        ["left.potters -> left.potterNames", "right.potters -> right.potterNames"],
    ),
    "a field makes way for its successor": (
        fields(
            notes=described(TEXT, "Free text."),
            next=fields(notes=described(TEXT, "Notes in Markdown.")),
        ),
        fields(
            old=fields(notes=described(TEXT, "Free text.")),
            notes=described(TEXT, "Notes in Markdown."),
        ),
        ["notes -> old.notes", "next.notes -> notes"],
    ),
    "a field folds into the successor that it names": (
        fields(speed=described(INTEGER, "Deprecated: use fan.speed."), fan=FAN),
        fields(fan=FAN),
        ["speed -> fan.speed"],
    ),
    "a description that is only reworded": (
        fields(notes=described(TEXT, "Free text.")),
        fields(notes=described(TEXT, "Whatever the potter wrote."), title=TEXT),
        [],
    ),
    "two equal candidates": (
        fields(potters=DOOR),
        fields(morning=fields(potters=DOOR), evening=fields(potters=DOOR)),
        ["potters ? morning.potters"],
    ),
    "counterparts whose descriptions share a form": (
        fields(gasLimit=described(INTEGER, "The most gas that one firing of the kiln may burn.")),
        fields(woodLimit=described(INTEGER, "The most wood that one firing of the kiln may burn.")),
        ["gasLimit ? woodLimit"],
    ),
    "descriptions that name other units": (
        fields(soak=described(INTEGER, "How long the kiln holds its peak heat, in seconds.")),
        fields(soakMillis=described(INTEGER, "How long the kiln holds its peak heat.")),
        ["soak ? soakMillis"],
    ),
    "opposites": (
        fields(minHeat=described(INTEGER, "A bound on the heat of a firing.")),
        fields(maxHeat=described(INTEGER, "A bound on the heat of a firing.")),
        ["minHeat ? maxHeat"],
    ),
    "two objects of a common type": (
        fields(password=SECRET, token=SECRET),
        fields(licence=SECRET, token=SECRET),
        ["password ? licence"],
    ),
    "a like name of a type that cannot hold the value": (
        fields(lidOpen=BOOLEAN),
        fields(lidOpenPolicy=list_of(fields(when=TEXT))),
        [],
    ),
    "an enum with other values": (
        fields(fuel=described(enum("a", "b"), "What the burners of the kiln burn.")),
        fields(fuelKind=described(enum("x", "z"), "What the burners of the kiln burn.")),
        ["fuel ? fuelKind"],
    ),
}


@pytest.mark.parametrize(("older", "newer", "moves"), CASES.values(), ids=CASES)
def test_a_move_is_sure_only_where_the_clues_agree(older, newer, moves):
    assert found(older, newer) == moves
