- when: Oslo
  reply: [Let me look., {call: weather, input: {city: Oslo}}]
- reply: It rains.
- error: 429
