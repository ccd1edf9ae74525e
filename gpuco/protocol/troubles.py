"""The codes of the warnings that a job wastes its cards. They are apart from their wording, which is slow to load."""

TROUBLES = ("stalled", "not_finite", "starved")  # the gravest first
URGENT_TROUBLES = TROUBLES[:2]  # these reach --notify
PRESENT_WARNINGS = (*TROUBLES, "its_card_lost")  # the story of a job does not show that these still hold
RULE_WARNINGS = ("idle_warning", "reservation_warning")  # that an administrator's rule is about to end the job
OUT_OF_REACH = (
    "out_of_reach",
    "cancelled_out_of_reach",
)  # reasons of a job whose state is only the last that was known
