<hosts/>
