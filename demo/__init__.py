"""The founding example, played offline: `sudo make demo`."""
