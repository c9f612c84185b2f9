<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="nvfio compare" tests="{{ cases|length }}" failures="{{ failures }}" skipped="{{ skipped }}">
  <testsuite name="nvfio compare" tests="{{ cases|length }}" failures="{{ failures }}" errors="0" skipped="{{ skipped }}">
{% for case in cases %}
    <testcase classname="{{ case.cell }}" name="{{ case.figure }}">
{% if case.element %}
      <{{ case.element }} message="{{ case.message }}"/>
{% endif %}
      <system-out>{{ case.message }}</system-out>
    </testcase>
{% endfor %}
    <system-out>{{ notes }}</system-out>
  </testsuite>
</testsuites>
