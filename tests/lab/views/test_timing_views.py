from lab.tuning.measurements import Reading, Timing
from lab.views.timing import headline, ladder_view, timing_view
from tests.lab.views.samples import figures, words


def timed(microseconds):
    return Timing(microseconds, 0.9 * microseconds, 1.2 * microseconds, 30)


def reading(variant, block, microseconds, state="recorded"):
    timings = timed(microseconds), timed(100), timed(20)
    return Reading("big", variant, {"BLOCK": block}, state, "Recorded on a card.", *timings)


def test_a_setting_stands_beside_torch_and_the_floor_and_gaps_stay_gaps():
    known = [reading("plain", 32, 80), reading("plain", 128, 40)]
    parts = timing_view(known[1], known, "BLOCK", (32, 64, 128), pinned=known[0])
    bars, along, *_ = figures(parts)[0]["data"]
    assert bars["x"] == [40, 80, 100, 20]
    assert (along["x"], along["y"], along["mode"]) == ([0, 2], [80, 40], "markers")
    assert "Recorded on a card." in words(parts)
    assert "2.5× as fast as torch" in words([headline(known[1])])


def test_a_stale_or_missing_reading_says_so():
    assert "STALE" in words([headline(reading("plain", 32, 80, "stale"))])
    missing = Reading("big", "plain", {"BLOCK": 64}, "missing", "No timing: not recorded.")
    assert words([headline(missing)]) == missing.label
    assert timing_view(missing, [missing], "BLOCK", (32, 64)) == []


def test_the_ladder_shows_each_rung_at_its_best_and_names_the_unrecorded():
    readings = [reading("tuned", 32, 25), reading("plain", 32, 900), reading("plain", 64, 500)]
    parts = ladder_view("op", ["plain", "middle", "tuned"], readings)
    assert figures(parts)[0]["data"][0]["x"] == [500, 25, 100, 20]
    assert "middle. Not recorded." in words(parts)
