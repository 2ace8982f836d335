from bonsai_eval.gateway.gateway import Endpoint as Endpoint
