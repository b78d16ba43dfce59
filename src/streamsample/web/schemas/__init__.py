"""The bodies of the API's requests and responses, as /openapi.json describes them.

The labelling routes build their responses from these models. The reporting routes send the services' results as they
are, so their models only describe; tests/integration/test_api_schemas.py checks that the two agree.
"""
