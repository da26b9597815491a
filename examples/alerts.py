"""Synthetic on-call alerts: which of them were real incidents?

The columns are on very different scales, the outcome depends on thresholds and on pairs of columns,
and the hour has no effect at all. `python examples/alerts.py > alerts.csv` writes them as a table.
"""

import csv
import sys

import numpy as np


def make_alerts(count=5000, seed=0):
    """Return the alerts as a dict of columns, and for each 1 if it was a real incident and 0 if not."""
    random = np.random.default_rng(seed)
    error_rate = random.beta(1.2, 30, count).round(4)
    latency = random.lognormal(5.5, 0.7, count).round()
    since_deploy = random.exponential(600, count).round()
    cpu = (100 * random.beta(4, 3, count)).round(1)
    queue = random.lognormal(6.5, 1.3, count).round()
    hour = random.integers(0, 24, count)
    retries = random.poisson(2, count)
    replicas = random.integers(2, 13, count)

    bad_deploy = (since_deploy < 120) & (error_rate > 0.025)
    overloaded = (cpu > 70) & (queue / replicas > 120)
    retry_storm = (latency > 350) & (retries >= 3)
    failing = error_rate > 0.1
    log_odds = -3.5 + 6 * (bad_deploy | overloaded | retry_storm | failing) + 0.3 * np.log(latency / 250)
    incident = (random.random(count) < 1 / (1 + np.exp(-log_odds))).astype(int)

    alerts = {
        "error_rate": error_rate,
        "latency_ms": latency,
        "minutes_since_deploy": since_deploy,
        "cpu_percent": cpu,
        "queue_depth": queue,
        "hour": hour,
        "retries": retries,
        "replicas": replicas,
    }
    return alerts, incident


if __name__ == "__main__":
    alerts, incident = make_alerts()
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*alerts, "incident"])
    writer.writerows(zip(*alerts.values(), incident, strict=True))
