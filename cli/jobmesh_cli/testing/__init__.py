"""The pytest plugin for teams. Every pytest run imports `plugin`, so this package imports nothing."""
