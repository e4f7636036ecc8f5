-- Orthanc: send each new ophthalmic photograph to the gateway.
function OnStoredInstance(instanceId, tags, metadata, origin)
  if tags["Modality"] == "OP" then
    SendToModality(instanceId, "alterscope")
  end
end
