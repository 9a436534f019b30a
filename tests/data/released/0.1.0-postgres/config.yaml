issuer: { name: Example Ltd, validity: 100years }
policies:
  - name: default
    allowed_tools: [lookup_*, issue_refund]
    approval_required: [issue_refund]
    hide: [agent]
