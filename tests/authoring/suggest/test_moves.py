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
    "a name in backticks": (
        fields(wait=described(TEXT, "`wait` is the longest pause before the burners light.")),
        fields(
            startWait=described(
                TEXT, "`startWait` is the longest pause before the gas burners light."
            )
        ),
        ["wait -> startWait"],
    ),
    "a description that is only the name in Go": (
        fields(potResults=described(list_of(FAN), "PotRunResults")),
        fields(results=described(list_of(FAN), "What has come out of the kiln.")),
        ["potResults -> results"],
    ),
    "a name of several words that no other field has": (
        fields(potterName=TEXT),
        fields(template=fields(potterName=TEXT)),
        ["potterName -> template.potterName"],
    ),
    "a field within has gained a word": (
        fields(shelfOverrides=list_of(fields(id=TEXT, heat=INTEGER))),
        fields(shelfSpecs=list_of(fields(id=TEXT, peakHeat=INTEGER))),
        ["shelfOverrides -> shelfSpecs", "shelfOverrides[].heat ? shelfSpecs[].peakHeat"],
    ),
    "a reference becomes its name": (
        fields(lockRef=described(fields(name=TEXT), "Holds the code that opens the door.")),
        fields(doorLock=described(TEXT, "Holds the code that opens the door.")),
        ["lockRef.name -> doorLock"],
    ),
    "a field follows its neighbours": (
        fields(gasValve=TEXT, potters=DOOR),
        fields(auto=fields(potters=DOOR), manual=fields(gasValve=TEXT, potters=DOOR)),
        ["gasValve -> manual.gasValve", "potters -> manual.potters"],
    ),
    "a notice gives the path of a successor with another name": (
        fields(draught=described(INTEGER, "Deprecated: use Fan.Speed instead."), fan=FAN),
        fields(fan=FAN),
        ["draught -> fan.speed"],
    ),
    "a deprecated field has the description of a namesake below, and another follows it": (
        fields(
            users=described(DOOR, f"Deprecated field. Users {DOOR['description']}"),
            key=described(TEXT, "Deprecated."),
            access=fields(users=DOOR, key=TEXT),
            lid=fields(key=TEXT),
        ),
        fields(lid=fields(key=TEXT), access=fields(users=DOOR, key=TEXT)),
        ["users -> access.users", "key -> access.key"],
    ),
    "a notice has another field's name by chance": (
        fields(clay=described(TEXT, "Deprecated. It is gone in the next version."), version=TEXT),
        fields(version=TEXT),
        [],
    ),
    "a list that has gained a qualifier": (
        fields(fans=described(list_of(FAN), "The fans that belong to the kiln.")),
        fields(initFans=described(list_of(FAN), "Initial fans that belong to the kiln.")),
        ["fans ? initFans"],
    ),
    "a word more in the name, and another in the description": (
        fields(marks=described(TEXT, "Marks to filter by. A pot on the shelf must bear each.")),
        fields(marksAny=described(TEXT, "Marks to filter by. A pot on the shelf must bear one.")),
        ["marks ? marksAny"],
    ),
    "a negation in a name that is no boolean's": (
        fields(marks=DOOR),
        fields(notMarks=DOOR),
        ["marks ? notMarks"],
    ),
    "one variant goes and another comes": (
        fields(gasBurner=fields(potters=DOOR, valve=TEXT, jets=INTEGER)),
        fields(oilBurner=fields(potters=DOOR, tank=BOOLEAN, wick=BOOLEAN)),
        ["gasBurner.potters ? oilBurner.potters"],
    ),
    "a common name leaves its parent": (
        fields(shelf=fields(tags=described(TEXT, "A list of tags on the shelf."))),
        fields(tags=described(TEXT, "A list of tags on the kiln door.")),
        ["shelf.tags ? tags"],
    ),
    "one word in common, far apart": (
        fields(clay=fields(name=TEXT, wet=BOOLEAN), door=fields()),
        fields(door=fields(ownerName=TEXT)),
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
