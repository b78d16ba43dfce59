# kubectl apply -k deploy, once the image and streamsample.toml are yours.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - kubernetes/deployment.yaml
  - kubernetes/service.yaml
configMapGenerator:
  - name: streamsample
    files:
      - streamsample.toml
images:
  - name: streamsample
    newTag: 0.1.0
