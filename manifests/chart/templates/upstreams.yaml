{{- include "convsvc.upstreamAccess" (list . "webhook" "" dict) }}
