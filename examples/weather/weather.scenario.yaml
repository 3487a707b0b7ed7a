format: 1
skill: weather.get

scenarios:
  # This fails while the file station-down exists: a backup's answer passes only where `path: fallback` asks for it.
  - name: answers from the station
    cases:
      - arguments: {city: Oslo}
        expect: {result: {temperature: 4, uv_index: 1}}
      - arguments: {city: Lima}
        expect: {result: {temperature: 24, uv_index: 9}}
  - name: refuses a city that it has no station in
    arguments: {city: Atlantis}
    expect: {error: invalid_parameters}
  - name: the backup knows the season
    skill: weather.seasonal
    arguments: {place: Lima}
    expect: {result: 20, tolerance: 3}

selection:
  - say: What is the weather in Oslo now?
    expect: {arguments: {city: Oslo}}
  - say: How high is the UV index in Lima right now?
    expect: {arguments: {city: Lima}}
  - say: What is the usual temperature in Lima at this time of year?
    expect: {skill: weather.seasonal, arguments: {place: Lima}}
  - say: What is the weather like?
    expect: {clarify: true}
