"""The audit of logs whose logging policy learned as it went."""
