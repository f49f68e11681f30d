"""Events, the tracker that owns every block transition, messages, and the fold from events to messages."""
