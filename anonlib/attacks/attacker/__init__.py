"""The attacker: what they know, whom they target, and how they link people to released rows."""
