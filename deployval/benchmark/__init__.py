"""Latency, throughput and memory, and the sensors that say whether to trust them."""

from __future__ import annotations

from deployval.benchmark.gating import latency_metrics
from deployval.benchmark.result import BENCH_FILE, BenchResult, Row, is_bench, read_bench

__all__ = ["BENCH_FILE", "BenchResult", "Row", "is_bench", "latency_metrics", "read_bench"]
