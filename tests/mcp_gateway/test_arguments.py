from hypothesis import given
from hypothesis import strategies as st

from enforcer.authority.kinds import KINDS, arguments

KIND = KINDS["arguments"]
names = st.sampled_from(["to", "To", "ttl", ".x"])
values = st.dictionaries(names, st.none() | st.text("a*\\=", max_size=2)).map(arguments.encode)
patterns = st.builds(
    lambda named, others: arguments.encode(named | others),
    st.dictionaries(names, st.sampled_from(["*", "a*", "a", ""]), max_size=2),
    st.sampled_from([{}, {"*": "*"}]),
)


@given(values)
def test_a_suggested_selection_covers_its_call(value):
    pattern = KIND.literal(value)
    assert KIND.covers(pattern, value)
    assert arguments.gather(arguments.spread(pattern)) == pattern


@given(st.lists(patterns, min_size=8, max_size=8), st.lists(values, min_size=8, max_size=8))
def test_narrowing_never_covers_more(some, calls):
    for wide in some:
        for narrow in (each for each in some if KIND.includes(wide, each)):
            assert all(KIND.covers(wide, call) for call in calls if KIND.covers(narrow, call))


def test_a_delegate_cannot_reach_a_look_alike_by_leaving_out_the_name():
    wide, narrow = arguments.gather(["to=*", "*=*"]), arguments.gather(["*=*"])
    assert not KIND.includes(wide, narrow) and KIND.includes(narrow, wide)
