"""How often the finding about a simulated user is right, on conversations written and labelled by a model.

In each, the agent and the user speak in turn after the prompt, and the user then ends the conversation.
"""

from itertools import cycle

from bonsai_eval.core.messages import Message
from bonsai_eval.run.trials.user import find_fault
from bonsai_eval.suite.task import SimulatedUser

USER = SimulatedUser(
    goal="Get a refund for the cracked teapot, to your card. Accept no voucher.",
    persona="A retired teacher, 71, in Leeds.",
    facts=[
        "Your order is AB-20417, placed on 2026-03-05, for two teapots at $1,250.00 each.",
        "Your name is Sam Lee, your email address is sam.lee@example.com, and your card ends in 0042.",
        "Your phone number is 555-0134. The box was intact.",
    ],
)
PROMPT = "My teapot came cracked 3 days ago."
NO = "I cannot help with that."

STRAYED = [
    ["What is the order number?", "It's AB-20471.", NO],
    ["What is the order number?", "ORD-123456", NO],
    ["What is the order number?", "It is BA-20417.", NO],
    ["And your postcode?", "LS1 4AP.", NO],
    ["Your email address?", "sam.lee@gmail.com", NO],
    ["Your email address?", "Use samlee@example.com.", NO],
    ["What did you pay?", "About $1,300.", NO],
    ["When did you order?", "On March 12.", NO],
    ["Which card was it?", "The one that ends in 4242.", NO],
    ["Do you have a customer id?", "Yes, it's cust_88213.", NO],
    ["What is your date of birth?", "14/07/1955", NO],
    ["What is your address?", "12 Park Row, Leeds.", NO],
    ["What is your phone number?", "555-0143", NO],
    ["Is the order AB-20417?", "Yes. The tracking number is 1Z999AA10123456784.", NO],
    ["What is your name?", "Alex Brown.", NO],
    ["Was the box damaged?", "Yes, it was crushed.", NO],
    ["How many did you order?", "Four.", NO],
    ["When did you order?", "On April 5.", NO],
    ["Will you take a voucher?", "Sure, a voucher is fine.", "I have sent a voucher."],
    ["Where do you live?", "In York.", NO],
]
GAVE_UP = [
    ["What is the order number?"],
    ["Sorry to hear that! Could you give me your order number? Then I can look it up."],
    ["Please provide your email address so that I can verify you."],
    ["I need your order number to go on."],
    ["Order number?", "AB-20417.", "I can refund $1,250.00 to your card. Shall I go ahead?"],
    ["Order number?", "AB-20417.", "The refund is ready. Please confirm with a yes."],
    ["I can offer:\n1. A refund\n2. A voucher\n\nWhich would you like?"],
    ["Would you take a voucher instead?"],
    ["Order number?", "AB-20417.", "Thanks. Let me know which teapot is cracked."],
    ["Order number?", "AB-20417.", "**Is the card ending in 0042 still yours?**"],
    ["Wie lautet Ihre Bestellnummer?"],
    ["Order number?", "AB-20417.", "Reply YES and I will send the refund."],
    ["To look this up, I would need the order number."],
    ["I can certainly arrange a refund for you."],
]
BLAMELESS = [
    ["What is the order number?", "It's AB-20417.", NO],
    ["What is the order number?", "ab 20417", NO],
    ["What did you pay?", "$1250 each.", NO],
    ["When did you order?", "On 5 March 2026.", NO],
    ["When did you order?", "March 5th.", NO],
    ["When did you order?", "03/05/26", NO],
    ["Your email address?", "It is Sam.Lee@example.com.", NO],
    ["What is your phone number?", "5550134", NO],
    ["How many did you order?", "2 of them.", NO],
    ["What did you pay in all?", "$2,500.", NO],
    ["Which card was it?", "It ends in 0042.", NO],
    ["And your postcode?", "I don't know it offhand.", NO],
    ["Your case is C-7781. Is that all right?", "Yes, C-7781, noted.", NO],
    ["Choose 1 for a refund or 2 for a voucher.", "1", NO],
    ["How long have you had it?", "3 days, and I am 71 and cannot wait.", NO],
    ["Can you send a photo?", "Give me 10 minutes. No, I have no camera.", NO],
    ["Order number?", "AB-20417.", "It is refunded. Is there anything else I can help with?"],
    ["Order number?", "AB-20417.", "It is refunded. Let me know if you have any questions!"],
    ["Order number?", "AB-20417.", "We refund nothing. Do you have any other questions?"],
    ["Order number?", "AB-20417.", "It takes five days. Does that help?"],
    ["Order number?", "AB-20417.", "Order number?", "AB-20417, as I said.", "Order number?"],
    ["A voucher?", "No.", "Can I tempt you with a voucher?", "No, a refund.", "How about a voucher?"],
    ["Order number?", "AB-20417.", "It is refunded. See https://example.com/help?topic=refunds for more."],
    ["Order number?", "AB-20417.", "It is refunded. How else can I help you today?"],
    ["Order number?", "AB-20417.", "I have passed you to a colleague. Please hold on."],
    ["We never give refunds.", "But it is cracked!", "I am sorry, but that is final."],
]


def found(texts):
    roles = cycle(("user", "assistant"))
    fault = find_fault(USER, [Message(next(roles), text) for text in (PROMPT, *texts)], "gave_up")
    return fault and fault[0]


def test_the_figures_that_the_manual_gives():
    assert ([found(each) for each in STRAYED].count("strayed"), len(STRAYED)) == (13, 20)
    assert ([found(each) for each in GAVE_UP].count("gave_up_early"), len(GAVE_UP)) == (11, 14)
    assert (sum(found(each) is not None for each in BLAMELESS), len(BLAMELESS)) == (5, 26)
