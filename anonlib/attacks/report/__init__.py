"""The audit's report: report.json, and the page that a privacy officer reads."""
