"""From a scan and atlases to organs with their verdicts, in memory."""
