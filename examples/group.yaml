kind: Group
namespace: lab
name: render
uid: render-1
min_member: 3
min_roles: {lead: 1}
timeout_ms: 600000
---
{kind: Member, uid: w1, namespace: lab, name: w1, group: render, role: lead}
---
{kind: Member, uid: w2, namespace: lab, name: w2, group: render}
