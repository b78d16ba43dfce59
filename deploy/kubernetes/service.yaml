# For scraping only. A worker that is not ready is the one whose metrics matter most.
apiVersion: v1
kind: Service
metadata:
  name: streamsample
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app: streamsample
  ports:
    - name: monitoring
      port: 9464
