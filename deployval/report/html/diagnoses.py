"""The report on a diagnosis."""

from __future__ import annotations

from deployval.diagnosis.findings import Diagnosis
from deployval.parity.figures import short_key
from deployval.report.console import figure
from deployval.report.html.blocks import Facts, Part, Section, Text, Verdict, counted


def diagnosis_part(diagnosis: Diagnosis) -> Part:
    findings, model = diagnosis.findings, diagnosis.model
    sample = (
        f"On a sample of {counted(diagnosis.images, 'image')} of {diagnosis.data}, "
        f"{short_key(diagnosis.key)} is {figure(diagnosis.value)}."
    )
    verdict = Verdict("Sound", f"No fault was found in {model}.", "good", sample)
    if findings:
        sentence = f"The likeliest fault in {model}: {findings[0].cause}"
        verdict = Verdict(counted(len(findings), "finding"), sentence, "bad", sample)
    cards = [
        Facts(f"{rank}. {finding.cause}", {"Evidence": finding.evidence, "Fix": finding.fix})
        for rank, finding in enumerate(findings, start=1)
    ]
    notes = [Text(note, "warning") for note in diagnosis.notes]
    sections = [
        Section("Findings", "Likeliest first.", cards) if cards else None,
        Section("Notes", "", notes) if notes else None,
    ]
    return Part(f"Diagnosis of {model}", [verdict], sections)
