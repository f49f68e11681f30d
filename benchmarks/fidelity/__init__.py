"""Who reads recorded streams right, who refuses them, and who is silently wrong. See docs/fidelity.md."""
