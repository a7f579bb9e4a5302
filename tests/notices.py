from atlasseg.runtime.progress import Progress


class Notices(Progress):
    """Keeps what a workflow tells the user."""

    def __init__(self):
        self.texts = []

    def notice(self, text):
        self.texts.append(text)
