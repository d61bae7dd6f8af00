"""What runs as root. To audit it, read in this order.

    who gets a run       listener, peers, identity, setup, standalone
    a run's life         monitor, holders, sandboxes, switchboard, cache_quota
    waiting for others   patience, chores, blocking
    who may say what     dispatch (gateway and brokers), inquiries and siblings (the run itself),
                         controls and cache_requests (the user); see also protocol and launch
    changes to authority ledger, granting, approvals, views; workers and errands carry them out

The rest only turn decisions into records and words: recorder, folding, summary, losses, listings,
wording and sightings. The decisions themselves are made in `enforcer.authority`.
"""
