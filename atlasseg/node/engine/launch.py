"""Where the contouring process begins. It imports little, so that it is deaf to Ctrl-C at once."""

import signal

from atlasseg.runtime.garbage import collect_seldom


def launch(orders: object, answers: object) -> None:
    """Ctrl-C reaches every process of a terminal. It is for the node, which then ends this one."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_seldom()
    from atlasseg.node.engine.child import work

    work(orders, answers)
