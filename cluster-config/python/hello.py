import os

import grpc
from quayside.v1 import admin_pb2, admin_pb2_grpc, queues_pb2, queues_pb2_grpc

channel = grpc.insecure_channel(os.environ["QUAYSIDE_SERVER"].split("://")[-1])
auth = [("authorization", "Bearer " + os.environ["QUAYSIDE_TOKEN"])]
admin = admin_pb2_grpc.AdminStub(channel)
queues = queues_pb2_grpc.QueuesStub(channel)

admin.Apply(admin_pb2.ApplyRequest(queues=[admin_pb2.QueueSpec(name="greetings")]), metadata=auth)

message = queues_pb2.Message(body=b"hello", headers={"language": "en"})
queues.Publish(queues_pb2.PublishRequest(queue="greetings", messages=[message]), metadata=auth)

got = queues.Get(queues_pb2.GetRequest(queue="greetings", count=10, wait_ms=5000), metadata=auth)
for delivery in got.deliveries:
    print(delivery.message.body.decode(), delivery.message.headers["language"])
    queues.Settle(queues_pb2.SettleRequest(queue="greetings", receipts=[delivery.receipt]), metadata=auth)
