-- Orthanc: send each new ophthalmic photograph to the gateway. It tries once: resend what came during an outage.
function OnStoredInstance(instanceId, tags, metadata, origin)
  if tags["Modality"] == "OP" then
    SendToModality(instanceId, "alterscope")
  end
end
