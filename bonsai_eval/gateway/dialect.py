from bonsai_eval.gateway.gateway import AgentProfile

Dialect = AgentProfile
