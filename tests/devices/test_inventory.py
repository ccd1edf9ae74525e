from gpuco.devices.inventory import Board, Inventory
from gpuco.model.gpu import GpuInfo

LOST = Board(access="lost", problem="it has fallen off the bus")


def board(uuid, position):
    return Board((GpuInfo(uuid, position, ""),), bus=(ord(uuid),))


def listed(inventory):
    return [(info.index, info.uuid, info.access) for info in inventory.cards()]


def test_when_a_card_has_gone_the_next_moves_up_and_is_listed_once():
    inventory = Inventory()
    inventory.update(2, {0: board("a", 0), 1: board("b", 1)})
    for _ in range(2):
        inventory.update(1, {0: board("b", 0), 1: LOST})
        assert listed(inventory) == [(0, "b", "ok")]


def test_a_remembered_card_names_a_silent_board_unless_it_is_found_elsewhere_or_its_position_has_gone():
    inventory = Inventory({position: board(uuid, position) for position, uuid in enumerate("abcd")})
    inventory.update(3, {2: board("b", 2)})
    assert listed(inventory) == [(0, "a", "lost"), (1, "unidentified-1", "lost"), (2, "b", "ok")]
