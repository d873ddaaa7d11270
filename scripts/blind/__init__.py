"""Public bug reports as faults of the simulated device, in rounds of 15.

Three models that had never seen the checks found and planted them, from excerpts of the reports. Where an excerpt
gives no boundary or no size of the error, those are their estimate. A seeded shuffle dealt the reports to the rounds.
A fault's `aims` were added afterwards, and only save time: they name checks that catch it.
"""
